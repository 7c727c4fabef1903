"""The web inbox.

`routes` checks each request with `access`, and hands it as a `visit` to a view in `items`, `history` or `switch`.
`fields` makes the form that edits a call. `words` and `steps` say things as a manager would. `local` is the login and
the server of `toolsdk serve`.
"""

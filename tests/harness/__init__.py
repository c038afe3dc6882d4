"""What tests use in order to run a real gateway, and to see it from outside.

fixtures   `upstream`, `gate`, `serve` and `launch`
gateway    a `fastproxy serve` process, and the other commands
forking    starting those quickly
upstream   a scripted server that records what it receives
replies    what that server can be told to do
           (`vendor_errors` has the errors of real vendors, and `long_streams` a stream of 20 MB)
configs    configurations over such servers
client     reading streams and errors, and writing requests by hand
hooks      a gateway with hooks, which are in `acme_hooks`
load       clients that keep a gateway busy
browser    `visit`, which opens the dashboard in Chromium
issuer     an identity provider that signs real tokens
clocks     a wall clock that a test can set, for one gateway
waiting    waiting on conditions, and doing things at once
"""

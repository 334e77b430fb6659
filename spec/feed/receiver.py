"""A webhook receiver: receiver.py PORT SECRET. It checks signatures with the manual's own `verify`,
fails on purpose, and prints a line of JSON for each request."""
import http.server
import itertools
import json
import sys

from verify import verify

outcomes = itertools.cycle([500, "hang up", 200, 302, 204])


class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        signature, secret, outcome = self.headers["X-LumiBase-Signature"], sys.argv[2], next(outcomes)
        forgeries = [(secret, signature, body + b" "), (secret + "x", signature, body), (secret, "", body),
                     (secret, signature.replace("t=", "t=0"), body), (secret, "t=1,v1=é", body)]
        print(json.dumps({
            "valid": verify(secret, signature, body),
            "forgeable": any(verify(*forgery) for forgery in forgeries),
            "accepted": outcome in (200, 204),
            "path": self.path,
            "ids": [event["itemId"] for event in json.loads(body)["events"]],
        }), flush=True)
        if outcome != "hang up":
            self.send_response(outcome)
            self.send_header("Location", "/elsewhere")
            self.end_headers()


server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Receiver)
print("listening", file=sys.stderr, flush=True)
server.serve_forever()

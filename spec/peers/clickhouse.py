"""ClickHouse's own engine, as the chdb library, behind the part of its HTTP interface that the specs need.

    clickhouse.py FOLDER PORT USER PASSWORD [narrow]

A POST's body is one statement, with its data. The URL's parameters are settings for that statement.
With "narrow", the last day of 1899 becomes the first of 1900, as it does in ClickHouse 25.8.
"""
import base64
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from chdb.session import Session

folder, port, user, password, *narrow = sys.argv[1:]
session, lock = Session(folder), threading.Lock()
login = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
# These belong to the HTTP interface, and chdb always acts as if the answer were buffered.
NOT_SETTINGS = {"wait_end_of_query"}
current = {}


def execute(statement, parameters):
    wanted = {name: value for name, value in parameters if name not in NOT_SETTINGS}
    with lock:
        for name in current.keys() - wanted.keys():
            session.query(f"SET {name} = DEFAULT")
            del current[name]
        for name, value in wanted.items() - current.items():
            session.query(f"SET {name} = '{value}'")
            current[name] = value
        return session.query(statement, "TabSeparated").bytes()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        statement = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.headers["Authorization"] != login:
            return self.answer(403, b"Code: 516. DB::Exception: Authentication failed. (AUTHENTICATION_FAILED)", "516")
        if narrow:
            statement = statement.replace("1899-12-31", "1900-01-01")
        try:
            body = execute(statement, parse_qsl(urlsplit(self.path).query))
        except Exception as error:
            code = re.match(r"Code: (\d+)", str(error))
            return self.answer(500, str(error).encode(), code and code[1])
        return self.answer(200, body)

    def answer(self, status, body, code=None):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        if code:
            self.send_header("X-ClickHouse-Exception-Code", code)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", int(port)), Handler)
print("listening", flush=True)
server.serve_forever()

"""A pull consumer: consumer.py URL TOKEN SITE SUBSCRIPTION. Prints each event, then acks its page."""
import http.client
import json
import sys
import time
import urllib.error
import urllib.request

url, token, site, subscription = sys.argv[1:]
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(path, body=None):
    headers = {"Authorization": f"Bearer {token}", "X-Lumi-Site": site}
    data = body and json.dumps(body).encode()
    with opener.open(urllib.request.Request(f"{url}/api/v1/cdc/{path}", data, headers)) as response:
        return json.load(response)


while True:
    try:
        page = call(f"events?subscription={subscription}&limit=50&wait=25")
        for event in page["data"]:
            print(json.dumps(event), flush=True)
        call(f"subscriptions/{subscription}/ack", {"cursor": page["meta"]["nextCursor"]})
    except urllib.error.HTTPError as refusal:
        if refusal.code != 503:
            raise
        time.sleep(0.05)
    except (OSError, http.client.HTTPException):
        time.sleep(0.05)

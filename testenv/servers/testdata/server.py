"""The sample application for gunicorn."""

import json
import os
import time
import zlib

NAME, REQUEST_LOG_PATH = os.environ["APP_NAME"], os.environ["APP_REQUEST_LOG"]


def application(environ, start_response):
    method, request_id = environ["REQUEST_METHOD"], environ.get("HTTP_SAMPLE_ID")
    if method == "POST":
        with open(REQUEST_LOG_PATH, "a") as request_log:
            request_log.write(f"{request_id} {NAME}\n")
    body = environ["wsgi.input"].read()
    time.sleep(int(environ.get("HTTP_SAMPLE_WORK", "0ms").removesuffix("ms")) / 1000)
    response = {"upstream": NAME, "method": method, "id": request_id, "bytes": len(body), "crc32": zlib.crc32(body)}
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(response).encode()]

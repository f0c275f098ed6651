# SPDX-License-Identifier: Apache-2.0
"""Usage: fetch.py LIBRARY URL. Prints the status of a GET and of a POST."""

import sys


def with_urllib(method, url):
    import urllib.request

    try:
        return urllib.request.urlopen(urllib.request.Request(url, method=method)).status
    except urllib.error.HTTPError as error:
        return error.code


def with_requests(method, url):
    import requests

    return requests.request(method, url).status_code


def with_aiohttp(method, url):
    import asyncio
    import aiohttp

    async def fetch():
        async with aiohttp.request(method, url) as response:
            return response.status

    return asyncio.run(fetch())


for name in ("GET", "POST"):
    print(globals()[f"with_{sys.argv[1]}"](name, sys.argv[2]))

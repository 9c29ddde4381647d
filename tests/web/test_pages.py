"""The page and its assets."""

import re

from tests.web.support import Browser


def test_the_page_is_served_for_every_view_under_a_strict_policy(local, server):
    for origin in (local.origin, server.url):
        browser, nonces = Browser(origin), set()
        assert {browser.request("GET", path).headers["location"] for path in ("/", "/join")} == {"/ui/"}
        for path in ("/ui/", "/ui/sandboxes/a.b?status=failed"):
            page = browser.request("GET", path)
            policy = page.headers["content-security-policy"]
            nonces.add(nonce := re.search(r"'nonce-(.+?)'", policy)[1])
            assert nonce.encode() in page.data and b"__CSP_NONCE__" not in page.data
            assert "unsafe" not in policy and "frame-ancestors 'none'" in policy
            guards = [
                page.headers[name] for name in ("x-content-type-options", "referrer-policy", "cache-control")
            ]
            assert guards == ["nosniff", "no-referrer", "no-store"]
        assert len(nonces) == 2


def test_assets_are_compressed_and_cached_and_nothing_beside_them_is_served(local):
    script = re.search(r'src="(/ui/assets/.+?\.js)"', local.request("GET", "/ui/").data.decode())[1]
    plain, packed = (
        local.request("GET", script, headers={"accept-encoding": each}) for each in (None, "gzip")
    )
    assert plain.data == packed.data and int(packed.headers["content-length"]) < len(plain.data) / 2
    assert "immutable" in packed.headers["cache-control"] and "javascript" in packed.headers["content-type"]
    for name in ("absent.js", "..%2Findex.html", "%00", ""):
        assert local.status("GET", f"/ui/assets/{name}") == 404

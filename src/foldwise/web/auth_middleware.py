"""Access control: requests must carry the token, address the loopback host, and come from the app's own pages."""

import secrets
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_ADDRESS = "127.0.0.1"
DEFAULT_HTTP_PORT = 80
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# A report in the workspace is untrusted, so its scripts run in a separate origin and without network access.
REPORT_CONTENT_SECURITY_POLICY = (
    "sandbox allow-scripts allow-downloads allow-modals; default-src 'none'; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; img-src data: blob:; form-action 'none'; base-uri 'none'; frame-ancestors 'self'"
)


@dataclass(frozen=True)
class AuthMiddleware:
    """Reject unauthorized requests, and add security headers. The token arrives once in the URL, then in a cookie."""

    app: ASGIApp
    token: str
    port: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope)
        has_url_token = self._is_valid_token(request.query_params.get("token"))
        rejection_reason = self._get_rejection_reason(request, has_url_token)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
                if has_url_token and not rejection_reason:
                    headers.append("Set-Cookie", f"{self._cookie_name}={self.token}; Path=/; HttpOnly; SameSite=Strict")
            await send(message)

        handler = PlainTextResponse(rejection_reason, 403) if rejection_reason else self.app
        return await handler(scope, receive, send_with_headers)

    @property
    def _cookie_name(self) -> str:
        """The name includes the port, because a browser shares a host's cookies among all its ports."""
        return f"foldwise-{self.port}"

    def _is_valid_token(self, token: str | None) -> bool:
        return token is not None and secrets.compare_digest(token.encode(), self.token.encode())

    def _get_rejection_reason(self, request: Request, has_url_token: bool) -> str | None:
        host = request.headers.get("host", "")
        port_suffix = "" if self.port == DEFAULT_HTTP_PORT else f":{self.port}"
        if host not in (f"{LOOPBACK_ADDRESS}{port_suffix}", f"localhost{port_suffix}"):
            return f"The app accepts requests only at {LOOPBACK_ADDRESS}{port_suffix}."
        if not (has_url_token or self._is_valid_token(request.cookies.get(self._cookie_name))):
            return "Open the full URL that foldwise app printed, including its token, which changes at each start."
        has_expected_origin = request.headers.get("origin", f"http://{host}") == f"http://{host}"
        is_cross_site = request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        if not has_expected_origin or (is_cross_site and not has_url_token):
            return "The app accepts requests only from its own pages."
        return None

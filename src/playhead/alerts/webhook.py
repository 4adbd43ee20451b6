"""One attempt to deliver a message. The address is a secret, so no fault repeats it."""

import http.client
import urllib.error
import urllib.request

from playhead.alerts.messages import Message, body_of
from playhead.settings.alerts import WEB_SCHEMES, AlertSettings

_TIMEOUT_S = 10


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def post(alert: AlertSettings, message: Message) -> str | None:
    """Gives what went wrong, or None if the message was taken."""
    if not alert.address.lower().startswith(WEB_SCHEMES):
        return "The variable that `webhook_env` names holds no URL. Set it where Playhead runs."
    headers = {"content-type": "application/json", "user-agent": "playhead", "idempotency-key": message["id"]}
    try:
        request = urllib.request.Request(alert.address, body_of(alert, message), headers)
        urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_S).close()
    except urllib.error.HTTPError as error:
        error.close()
        return f"The webhook answered with status {error.code}. Check its address."
    except (OSError, ValueError, http.client.HTTPException) as error:
        return (
            f"The webhook could not be reached ({type(getattr(error, 'reason', error)).__name__}). Check its address."
        )
    return None

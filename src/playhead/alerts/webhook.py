"""One attempt to deliver a message. The address is a secret, so no fault repeats it."""

from playhead.alerts.messages import Message, body_of
from playhead.settings.alerts import WEB_SCHEMES, AlertSettings
from playhead.telemetry.posting import UNREACHABLE, status_of_post


def post(alert: AlertSettings, message: Message) -> str | None:
    """Gives what went wrong, or None if the message was taken."""
    if not alert.address.lower().startswith(WEB_SCHEMES):
        return "The variable that `webhook_env` names holds no URL. Set it where Playhead runs."
    headers = {"content-type": "application/json", "user-agent": "playhead", "idempotency-key": message["id"]}
    try:
        status = status_of_post(alert.address, body_of(alert, message), headers)
    except UNREACHABLE as error:
        cause = type(getattr(error, "reason", error)).__name__
        return f"The webhook could not be reached ({cause}). Check its address."
    return None if status < 300 else f"The webhook answered with status {status}. Check its address."

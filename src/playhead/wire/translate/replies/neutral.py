"""The name under which the gateway imports `list_unread`."""

from playhead.wire.translate.replies import list_unread

unread_in = list_unread

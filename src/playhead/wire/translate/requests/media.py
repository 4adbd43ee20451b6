"""Images, sounds and documents, made ready for any writer."""

import mimetypes
from base64 import b64decode

from msgspec.structs import replace

from playhead.conversation import Media, Text
from playhead.errors import Untranslatable
from playhead.wire.apis.base import media_kind
from playhead.wire.translate.requests.losses import Losses

PDF = "application/pdf"

_COMMON_IMAGES = (None, "image/png", "image/jpeg", "image/gif", "image/webp")
_ALIASES = {"image/jpg": "image/jpeg", "audio/mp3": "audio/mpeg", "audio/x-wav": "audio/wav"}
_STANDARD_ALPHABET = str.maketrans("-_", "+/", "\r\n =")


def portable(media: Media, losses: Losses) -> Media | Text:
    """Media with a known type and standard base64. A text file becomes its text, which every API takes."""
    if media.file_id:
        raise losses.refusal(f"the file {media.file_id} is held by the original provider")
    if not (media.data or media.url):
        raise losses.refusal(f"a part of type {media.kind} has neither data nor a URL")
    media_type = media.media_type or _guessed_type(media)
    if media_type:
        media_type = media_type.partition(";")[0].lower()
        media = replace(media, kind=media_kind(media_type), media_type=_ALIASES.get(media_type, media_type))
    if not media.data:
        return media
    if not media_type:
        raise losses.refusal(f"an inline {media.kind} has no media type")
    # Google's SDK writes the URL-safe alphabet, which the others refuse.
    data = media.data.translate(_STANDARD_ALPHABET)
    data += "=" * (-len(data) % 4)
    if not (media_type.startswith("text/") or media_type == "application/json"):
        return replace(media, data=data)
    try:
        text = b64decode(data).decode("utf-8-sig")
    except ValueError:
        raise losses.refusal(f"a {media_type} document is not UTF-8 text in base64") from None
    return Text(f"{media.name}\n\n{text}" if media.name else text)


def is_common_image(media: Media) -> bool:
    """Whether it is an image of a type that both OpenAI and Anthropic read."""
    return media.kind == "image" and media.media_type in _COMMON_IMAGES


def url_of(media: Media) -> str:
    """Its address, or a URL that holds the data."""
    return media.url or f"data:{media.media_type};base64,{media.data}"


def file_name(media: Media) -> str:
    """OpenAI tells a file's type by its name."""
    extension = mimetypes.guess_extension(media.media_type or "") or ""
    name = media.name or "document"
    return name if name.lower().endswith(extension) else name + extension


def unsupported(media: Media, losses: Losses) -> Untranslatable:
    return losses.refusal(f"that API takes no {media.media_type or media.kind} {'inline' if media.data else 'by URL'}")


def _guessed_type(media: Media) -> str | None:
    if media.data:
        named = mimetypes.types_map.get(f".{(media.name or '').rpartition('.')[2].lower()}")
        return named or (PDF if media.kind == "document" else None)
    extension = (media.url or "").partition("?")[0].rpartition(".")[2].lower()
    guess = mimetypes.types_map.get(f".{extension}")
    # An address may end in anything, so it only counts where it agrees with the kind of part.
    return guess if guess and media_kind(guess) == media.kind and (media.kind != "document" or guess == PDF) else None

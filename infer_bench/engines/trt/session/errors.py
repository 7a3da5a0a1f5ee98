"""What the session raises. Name them as `errors.Failed`: a sweep puts its own classes here."""

Failed: "type[Exception]" = RuntimeError
Unsupported: "type[Exception]" = NotImplementedError  # a kind of Failed


def one_line(error: "BaseException | str", limit: int) -> str:
    text = " ".join(str(error).split())
    return text if len(text) <= limit else text[: limit - 1] + "…"

"""What `coldpac check` does and says: all that can be checked without the model and the data."""

from pathlib import Path

from coldpac_utils.records import file
from coldpac_utils.records.record import Record
from coldpac_utils.records.wording import account, bullets


def check_posterior_file(path: Path, digest: str | None) -> None:
    if file.file_digest(path) != digest:
        raise ValueError(f"{path} is not the posterior that was saved with this certificate.")


def audit(path: Path) -> str:
    """Raise a ValueError unless the file agrees with itself. Otherwise say what that shows."""
    record, digest = file.read(path)
    checked = ["the bound follows from the numbers in the file", "the file's checksum is right"]
    unseen = _unseen(record)
    if digest and (beside := file.posterior_path(path)).is_file():
        check_posterior_file(beside, digest)
        checked.append(f"{beside.name} is the posterior that was saved with it")
    elif digest:
        unseen.append(f"the posterior, which belongs beside this file as {beside.name}")
    lines = [
        account(record),
        "",
        "Checked:",
        *bullets(checked),
        "Not checked, since only the model and the data could show it:",
        *bullets(unseen),
        "For that, call coldpac_utils.load_certificate(path).check(model, data).",
        "The assumptions rest on the author's word, and the file is not signed.",
    ]
    # A stranger's text must not steer the terminal.
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in "\n".join(lines))


def _unseen(record: Record) -> list[str]:
    items = [
        f"that the weights have the digest {record.digests.weights[:16]}, and the "
        f"{record.n:,} rows {record.digests.data[:16]}",
        f"that the loss on those rows is {record.empirical:.4f}",
    ]
    if record.draw:
        items.append(f"that the log density ratio is {record.draw.log_ratio:,.1f} nats")
    elif record.posterior:
        items.append(f"that the KL is {record.posterior.kl:,.1f} nats")
    return items

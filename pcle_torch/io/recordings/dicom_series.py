"""Put the DICOM files of a folder in the order in which they were recorded."""

from pathlib import Path

from pcle_torch.errors import InputError
from pcle_torch.io.recordings.clips import reading
from pcle_torch.io.recordings.dicom import read_header

# The classes of DICOMDIR, presentation states, reports and documents, which hold no frame.
NOT_IMAGES = (
    "1.2.840.10008.1.3.10",
    *(f"1.2.840.10008.5.1.4.1.1.{kind}." for kind in (11, 88, 104)),
)


def in_series_order(files: list[Path]) -> tuple[list[Path], list[str]]:
    """The images by InstanceNumber, then by time, then as given; and any warning."""
    places: dict[Path, tuple[int, str]] = {}
    patients, series = set(), set()
    for file in files:
        with reading(file):
            header = read_header(file)
            if str(header.file_meta.get("MediaStorageSOPClassUID")).startswith(NOT_IMAGES):
                continue
            day, time = (
                header.get(f"Acquisition{part}") or header.get(f"Content{part}") or ""
                for part in ("Date", "Time")
            )
            places[file] = int(header.get("InstanceNumber") or 0), f"{day}{time}"
            patients.add(str(header.get("PatientID") or ""))
            series.add(str(header.get("SeriesInstanceUID") or ""))
    numbers = {number for number, _ in places.values()}
    # Some converters make up a series for each file of one numbered sequence.
    is_one = len(series) <= 1 or len(series) == len(numbers) == len(places)
    if len(patients) > 1 or not is_one:
        what = f"{len(patients)} patients" if len(patients) > 1 else f"{len(series)} series"
        raise InputError(
            f"the folder holds DICOM files of {what}. Put each series in a folder of its own."
        )
    warnings = []
    if len(set(places.values())) < len(places):
        warnings.append(
            "its DICOM files do not each have an InstanceNumber of their own, so their names "
            "decide their order"
        )
    return sorted(places, key=places.__getitem__), warnings

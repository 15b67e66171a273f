"""The files of a folder: on a disk, in an archive or in a store."""

import os
import posixpath

from .._errors import ReadError
from ..archive import Members
from .blobs import RemoteObject
from .file import File
from .place import Place


def is_hidden(place: Place) -> bool:
    """macOS leaves files of its own beside others, under their names with a dot."""
    return os.path.basename(place.name or "").startswith(".")


def name_of_files(given: object) -> str:
    """How messages refer to a list of files, or to an archive's members."""
    return given._name if isinstance(given, Members) else "the given files"


def files_in_archive(place: Place) -> list[Place]:
    return [member._place for member in Members(File._at(place)).values()]


def files_in_folder(place: Place, error: ReadError) -> list[Place]:
    """For a place that gave this error as a file. It is raised if that is no folder.

    A store cannot be asked beforehand which of the two a path is.
    """
    try:
        files = _listed(place)
    except ReadError:
        if isinstance(place.blob, str):
            raise
        files = None
    if files is None:
        raise error from None
    return files


def _listed(place: Place) -> list[Place] | None:
    """None unless the place is a folder. Its own folders are not searched."""
    blob, name = place.blob, place.name or ""
    if place.extents is not None:
        return None
    if isinstance(blob, RemoteObject):
        try:
            listed = blob.store.list_with_delimiter(blob.path.rstrip("/") or None)
        except Exception as error:
            raise ReadError(f"Cannot list its folder: {blob.explain(error)}") from None
        paths = sorted(each["path"] for each in listed["objects"])
        return [File(path, store=blob.store)._place for path in paths] or None
    if not (isinstance(blob, str) and os.path.isdir(blob)):
        return None
    try:
        with os.scandir(blob) as entries:
            names = sorted(entry.name for entry in entries if not entry.is_dir())
    except OSError as error:
        raise ReadError(f"Cannot list its folder: {error.strerror}") from None
    return [Place(os.path.join(blob, n), os.path.join(name, n)) for n in names]


def files_beside(place: Place, given: object) -> list[Place] | None:
    """The files of its folder. `given` is the source that the place came from."""
    if isinstance(given, File) and given._member:
        archive, name = given._member
        members, folder = Members(File._at(archive)), posixpath.dirname(name)
        return [members[n]._place for n in members if posixpath.dirname(n) == folder]
    blob = place.blob
    if isinstance(blob, RemoteObject) and blob.path:
        blob = RemoteObject(blob.store, posixpath.dirname(blob.path))
    elif isinstance(blob, str):
        blob = os.path.dirname(blob)
    else:
        return None
    return _listed(Place(blob, os.path.dirname(place.name or ""), None, place.extents))

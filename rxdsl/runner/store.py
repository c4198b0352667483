"""The results that a folder holds for a study: which are current, and how they are replaced."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rxdsl.model.fingerprint import Fingerprints
from rxdsl.results import folder
from rxdsl.results.blocks import Caution, Finding
from rxdsl.results.journal import Journal
from rxdsl.runner.keys import Key, difference
from rxdsl.runner.results import Results

if TYPE_CHECKING:
    from xarray import Dataset

Entry = dict[str, Any]


class Store:
    """The folder has to be locked. After any step, its summary lists only whole results."""

    def __init__(
        self,
        out: Path,
        record: Mapping[str, Any],
        keys: Mapping[str, Key],
        fresh: Collection[str],
        notify: Callable[[str], None],
    ) -> None:
        """No earlier result or checkpoint is used for the `fresh` analyses."""
        self.out, self.record, self.keys = out, record, keys
        summary, is_backup = folder.read_summary_or_backup(out)
        self.summary = summary or {"analyses": {}, "outdated": {}, "files": []}
        self.lock_errors: list[folder.LockedFileError] = []  # reported at the end of the run
        self.earlier: dict[str, Entry] = self.summary["outdated"] | self.summary["analyses"]
        self.stems, self.fresh, self.changed = folder.file_stems(keys), fresh, False
        self.notify, self.current = notify, dict[str, Entry]()
        for name in self.earlier.keys() & keys.keys():
            if self._is_whole(name, self._file(name)) and name not in fresh:
                self.current[name] = self.earlier[name]
        kept = (self._journal_name(name) for name in keys if name not in fresh)
        folder.clear_workshop(out, keep=[*kept])
        if is_backup:
            self._remove_report_files([folder.SUMMARY], edited_names=[folder.SUMMARY])
            folder.write_summary(out, self.summary)
            notify(f"Restored `{folder.SUMMARY}` from its backup.")
        elif summary and self.current.keys() != keys.keys():
            # No result can be recorded while the summary is locked, so fail before computing one.
            folder.move(out / folder.SUMMARY, out, folder.SUMMARY)

    def why_run(self, name: str) -> str:
        if name in self.fresh:
            return "`--fresh` starts over"
        if "key" not in (entry := self.earlier.get(name, {})):
            return "it has no result yet"
        if entry["key"] != self.keys[name]:
            return difference(entry["key"], self.keys[name])
        return "its file is missing or was altered"

    def recovered(self, name: str) -> Dataset | None:
        """A result that still holds, from the shelf or from under another file name."""
        entry = self.earlier.get(name) if name not in self.fresh else None
        for file in (entry["file"], _on_shelf(entry)) if entry and "key" in entry else ():
            if self._is_whole(name, file):
                return folder.read_dataset(self.out, file)
        return None

    def _is_whole(self, name: str, file: str) -> bool:
        entry = self.earlier[name]
        return entry.get("key") == self.keys[name] and entry["sha256"] == folder.digest(
            self.out, file
        )

    def journal(self, name: str) -> Journal:
        return Journal(self.out / folder.WORKSHOP / self._journal_name(name))

    def read(self, name: str) -> Dataset:
        return folder.read_dataset(self.out, self.current[name]["file"])

    def add(self, name: str, result: Dataset) -> None:
        file = self._file(name)
        with folder.staged(self.out, {file: result}) as paths:
            entry = {"call": result.attrs["call"], "file": file, "extras": []}
            entry |= {"key": self.keys[name], "sha256": folder.digest(paths[file])}
            if not self.changed:
                with suppress(folder.LockedFileError):  # `report` tries again
                    self._withdraw({*map(self._file, self.keys)} - self._foreign())
            self.changed, self.current[name] = True, entry
            try:
                folder.move(paths[file], self.out, file)
            except folder.LockedFileError as error:
                self.lock_errors.append(error)
                entry["file"] = _on_shelf(entry)
                folder.move(paths[file], self.out, entry["file"])
        self._write(set(self.summary["files"]))
        folder.write_summary(self.out, self.summary, folder.SUMMARY_BACKUP)
        self.journal(name).discard()

    def is_reported(self, failed: Mapping[str, str]) -> bool:
        """Whether the report on disk is the one that this run would write."""
        now = {**self.record, "failed": failed, "reported": True}
        return (
            not self.changed
            and all(self.summary.get(part) == value for part, value in now.items())
            and self.summary["analyses"].keys() == self.current.keys()
            and all(folder.place(self.out, name).is_file() for name in self.summary["files"])
        )

    def report(self, results: Results) -> None:
        from rxdsl.report.page import render

        document = results.document()
        page, folders = render(document), {**self.stems, "": folder.MODEL_FOLDER}
        files = {
            f"{folders[section]}/{name}": text
            for section, made in page.files.items()
            for name, text in made.items()
        }
        files[folder.REPORT] = page.html
        folder.require_writable(self.out, files)
        with folder.staged(self.out, files) as paths:
            try:
                self._withdraw(set())
            except folder.LockedFileError as error:
                self.lock_errors.append(error)
                self.notify("The results are saved, but the report is that of the previous run.")
                return
            for section in (one for one in document.analyses if one.name in self.current):
                self.current[section.name] |= {
                    "extras": [
                        f"{folders[section.name]}/{one}" for one in page.files.get(section.name, ())
                    ],
                    "findings": [
                        block.text for block in section.blocks if isinstance(block, Finding)
                    ],
                    "warnings": [
                        block.text for block in section.blocks if isinstance(block, Caution)
                    ],
                }
            drawn = {name: folder.digest(path) for name, path in paths.items()}
            self._write({*self.summary["files"], *files}, drawn=drawn)
            for name, path in paths.items():
                folder.move(path, self.out, name)
        wanted = {*files, *self._tidied()}
        cautions = [block.text for block in document.model if isinstance(block, Caution)]
        self._write(
            wanted, drawn=drawn, reported=True, failed=results.record["failed"], cautions=cautions
        )
        folder.write_summary(self.out, self.summary, folder.SUMMARY_BACKUP)

    def _withdraw(self, coming: set[str]) -> None:
        """The report and its figures go, as they no longer show what the folder holds."""
        drawn = self.summary.get("drawn", {})
        old = {name for name in self.summary["files"] if not name.endswith(".nc")}
        self._write({*self.summary["files"], *coming})
        edited_names = {name for name in old if folder.digest(self.out, name) != drawn.get(name)}
        self._remove_report_files(old, edited_names)
        for entry in self.earlier.values():
            entry["extras"] = []
        self._write(set(self.summary["files"]) - old)

    def _remove_report_files(self, names: Collection[str], edited_names: Collection[str]) -> None:
        for name, new_name in folder.remove_all_or_none(self.out, names, edited_names).items():
            self.notify(f"Your changes to `{name}` are kept as `{new_name}`.")

    def _tidied(self) -> set[str]:
        """Results of analyses that the study no longer has are shelved, or with `--fresh` removed.
        Returns the files that stay.
        """
        if self.fresh and self.keys.keys() <= set(self.fresh):
            self.earlier = {name: self.earlier[name] for name in self.keys if name in self.earlier}
        entries = self.earlier | self.current
        kept = {entries[name]["file"] for name in self.keys if name in entries}
        for entry in (one for one in entries.values() if one["file"] not in kept):
            if folder.digest(self.out, entry["file"]) == entry.get("sha256", ""):
                with suppress(folder.LockedFileError):  # it stays, and is listed in `files`
                    folder.move(folder.place(self.out, entry["file"]), self.out, _on_shelf(entry))
        shelved = {_on_shelf(one) for name, one in self.earlier.items() if name not in self.current}
        shelf = {
            f"{folder.WORKSHOP}/{path.name}" for path in (self.out / folder.WORKSHOP).glob("*.nc")
        }
        results = {name for name in self.summary["files"] if name.endswith(".nc")}
        locked_names = folder.remove(self.out, (results | (shelf - shelved)) - kept)
        return (kept | locked_names) & results

    def _write(self, files: set[str], **more: Any) -> None:
        """A file is listed before it is written."""
        analyses = {name: self.current[name] for name in self.keys if name in self.current}
        outdated = {name: entry for name, entry in self.earlier.items() if name not in analyses}
        lists = {"analyses": analyses, "outdated": outdated, "files": sorted(files)}
        self.summary = {
            **self.record,
            "reported": False,
            "failed": {},
            "cautions": [],
            "drawn": {
                name: digest
                for name, digest in self.summary.get("drawn", {}).items()
                if name in files
            },
            **more,
            **lists,
        }
        folder.write_summary(self.out, self.summary)

    def _foreign(self) -> set[str]:
        names = {*map(self._file, self.keys)} - {*self.summary["files"]}
        return {name for name in names if folder.place(self.out, name).exists()}

    def _file(self, name: str) -> str:
        return f"{self.stems[name]}.nc"

    def _journal_name(self, name: str) -> str:
        return f"{Fingerprints()(name, self.keys[name])}.sqlite"


def _on_shelf(entry: Entry) -> str:
    return f"{folder.WORKSHOP}/{Fingerprints()(entry.get('sha256'))}.nc"

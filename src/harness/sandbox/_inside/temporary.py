"""The sandbox's temporary folders: how much they hold, and emptying them between episodes."""

import os
import stat

_BYTES_PER_INODE = 1024  # What the kernel's own tmpfs accounting assumes.


class TemporaryFolder:
    def __init__(self, path: str, own_filesystem: bool) -> None:
        self._path, self._own_filesystem = path, own_filesystem
        self._mount_points = set(os.listdir(path))
        self._pristine = self._state()

    def _state(self) -> tuple[int, int]:
        entries = os.statvfs(self._path).f_ffree if self._own_filesystem else len(os.listdir(self._path))
        return os.stat(self._path).st_mode, entries

    def used_bytes(self, *, fresh: bool = False) -> int:
        if not self._own_filesystem:
            return 0
        usage = os.statvfs(self._path)
        return (usage.f_blocks - usage.f_bfree) * usage.f_frsize + (usage.f_files - usage.f_ffree) * _BYTES_PER_INODE

    def empty(self) -> bool:
        """Return whether the folder is again as it was at first."""
        try:
            if self._state() != self._pristine:
                # In a child, so that no file's name stays in the memory that later episodes inherit.
                if (child := os.fork()) == 0:
                    try:
                        self._remove_contents()
                    finally:
                        os._exit(0)
                os.waitpid(child, 0)
                if self._state() != self._pristine:
                    return False
            os.utime(self._path)
        except OSError:
            return False
        return True

    def _remove_contents(self) -> None:
        import shutil  # Not in the keeper: it brings three compression libraries, which slow every fork.

        if os.stat(self._path).st_mode != self._pristine[0]:
            os.chmod(self._path, stat.S_IMODE(self._pristine[0]))
        for entry in os.scandir(self._path):
            if entry.name not in self._mount_points:
                (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)

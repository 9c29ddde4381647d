"""Counts the sandboxes on each layer as their records change, so that a delete need not read them all."""

from collections import Counter

from crannog.control.sandboxes.registry import Entry, Registry


class LayerUsers:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._named: dict[str, tuple[str, ...]] = {}  # By sandbox.
        self._counts: Counter[str] = Counter()
        for entry in registry:
            self._count(entry)
        registry.on_change.append(self._count)

    def layers(self) -> set[str]:
        """Those that a sandbox lies on, or has still to bring its work from."""
        return set(self._counts)

    def _count(self, changed: Entry) -> None:
        layers: tuple[str, ...] = ()
        if (entry := self._registry.get(changed.id)) and (record := entry.record).status != "destroyed":
            layers = record.rootfs.layers if record.rootfs else ()
            layers += record.carry_from.layers if record.carry_from else ()
        if layers == self._named.get(changed.id, ()):
            return
        for layer in self._named.pop(changed.id, ()):
            self._counts[layer] -= 1
            if not self._counts[layer]:
                del self._counts[layer]
        if layers:
            self._named[changed.id] = layers
            self._counts.update(layers)

import { useLayoutEffect, useState } from "preact/hooks";

/** A value outside the component tree, which components can follow. */
export class Store<T> {
  private listeners = new Set<() => void>();
  constructor(public value: T) {}

  set(value: T) {
    if (value === this.value) return;
    this.value = value;
    for (const listener of this.listeners) listener();
  }

  subscribe(listener: () => void) {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }
}

export function useStore<T>(store: Store<T>): T {
  const [, show] = useState(() => store.value);
  useLayoutEffect(() => {
    const update = () => show(() => store.value);
    update();
    return store.subscribe(update);
  }, [store]);
  return store.value;
}

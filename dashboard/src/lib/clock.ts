let offset = 0;

/** The server's time in Unix milliseconds, since the browser's own clock may be off. */
export const now = () => Date.now() + offset;

export const setClock = (seconds: number) => void (offset = seconds * 1000 - Date.now());

// What a tab keeps over a reload.

export const kept = (key) => JSON.parse(sessionStorage.getItem(key));

export function keep(key, value) {
  try {
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    sessionStorage.removeItem(key); // there is no room, and the older value would mislead
  }
}

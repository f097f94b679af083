/**
 * Values under rising ids, for those that come and go with each request. A `Map` or a `Set` would do, but V8 links each
 * table that it outgrows to the next. Deleted values then stay until a full collection, which makes collecting slow.
 */
export class Table<T> {
  size = 0;
  readonly #values: Record<number, T> = {};
  #lastId = 0;

  add(value: T): number {
    this.#values[++this.#lastId] = value;
    this.size++;
    return this.#lastId;
  }

  get(id: number): T | undefined {
    return this.#values[id];
  }

  /** Removes the value, and returns it if it was there. */
  take(id: number): T | undefined {
    const value = this.#values[id];
    if (value !== undefined) this.size--;
    delete this.#values[id];
    return value;
  }

  entries(): [number, T][] {
    return Object.entries(this.#values).map(([id, value]) => [Number(id), value]);
  }

  values(): T[] {
    return Object.values(this.#values);
  }
}

import { defineDeletionTests } from "./contract/deletion.ts";
import { defineEventTests } from "./contract/events.ts";
import type { StoreFactory } from "./contract/helpers.ts";
import { defineListTests } from "./contract/lists.ts";
import { defineLogTests } from "./contract/log.ts";
import { defineMemoryTests } from "./contract/memory.ts";
import { defineSubscriptionTests } from "./contract/subscriptions.ts";
import { defineWorkItemTests } from "./contract/work-items.ts";

export { connectStore, createCommit, createRunChange } from "./contract/helpers.ts";

/** Defines the tests that every store must pass. `createStore` returns an empty store. */
export function defineStoreContractTests(createStore: StoreFactory) {
  defineLogTests(createStore);
  defineListTests(createStore);
  defineDeletionTests(createStore);
  defineWorkItemTests(createStore);
  defineEventTests(createStore);
  defineSubscriptionTests(createStore);
  defineMemoryTests(createStore);
}

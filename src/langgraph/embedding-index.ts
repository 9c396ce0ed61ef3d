import type { InMemoryStore, PutOperation } from "@langchain/langgraph";
import { GraphportError } from "../core/errors.ts";
import { hashJson, type StoredEmbedding } from "./item-table.ts";
import type { LangGraphLibrary } from "./library.ts";

type IndexConfig = NonNullable<InMemoryStore["indexConfig"]>;

type IndexedValue = Pick<PutOperation, "value" | "index">;

/** Computes and compares the vectors of a store's `index` option. */
export class EmbeddingIndex {
  /** A stored embedding with another fingerprint is not comparable with a query's, and must be computed again. */
  readonly fingerprint: string;
  readonly #config: IndexConfig;
  readonly #library: LangGraphLibrary;

  constructor(config: IndexConfig, library: LangGraphLibrary) {
    const { dims, fields, embeddings } = config;
    // `model` is a convention of LangChain's providers, not a member of their base class.
    const { model } = embeddings as { model?: unknown };
    this.fingerprint = hashJson([dims, fields, typeof model === "string" ? model : null]);
    this.#config = config;
    this.#library = library;
  }

  /** Embeds all of `values` with one call to the model. */
  async embedValues(values: readonly IndexedValue[]): Promise<StoredEmbedding[]> {
    const textsByValue = await Promise.all(values.map((value) => this.#extractTexts(value)));
    const texts = [...new Set(textsByValue.flat())];
    const vectors = texts.length > 0 ? await this.#config.embeddings.embedDocuments(texts) : [];
    if (vectors.length !== texts.length) {
      const message = `embedDocuments returned ${vectors.length} vectors for ${texts.length} texts.`;
      throw new GraphportError("invalid_state", message);
    }
    const vectorsByText = new Map(texts.map((text, index) => [text, encodeVector(vectors[index] as number[])]));
    return textsByValue.map((valueTexts) => ({
      fingerprint: this.fingerprint,
      vectors: valueTexts.map((text) => vectorsByText.get(text) as string),
    }));
  }

  /** Returns a function that gives the best similarity of an item's vectors to `query`, if the item has any. */
  async createScorer(query: string): Promise<(embedding: StoredEmbedding) => number | undefined> {
    const queryVector = await this.#config.embeddings.embedQuery(query);
    return ({ vectors }) => {
      const [scores = []] = this.#library.cosineSimilarity([queryVector], vectors.map(decodeVector));
      return scores.length > 0 ? Math.max(...scores) : undefined;
    };
  }

  /** LangGraph does not export its field paths' evaluator, so this records what an `InMemoryStore` would embed. */
  async #extractTexts({ value, index }: IndexedValue): Promise<string[]> {
    let extractedTexts: string[] = [];
    const embedDocuments = async (texts: string[]): Promise<number[][]> => {
      extractedTexts = texts;
      return texts.map(() => []);
    };
    const embeddings = { embedDocuments } as IndexConfig["embeddings"];
    const store = new this.#library.InMemoryStore({ index: { ...this.#config, embeddings } });
    await store.batch([{ namespace: ["items"], key: "", value, index }]);
    return extractedTexts;
  }
}

function encodeVector(vector: readonly number[]): string {
  return Buffer.from(Float32Array.from(vector).buffer).toString("base64");
}

function decodeVector(text: string): number[] {
  return [...new Float32Array(new Uint8Array(Buffer.from(text, "base64")).buffer)];
}

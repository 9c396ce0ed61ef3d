// Signs an A2A 1.0 agent card with JWS (specification, section 8.4).
import { createPrivateKey, createPublicKey, hash, KeyObject, sign } from "node:crypto";
import { GraphportError } from "../../core/errors.ts";
import { isPlainObject, type Json, type JsonObject } from "../../util/json.ts";

export interface CardSignature {
  readonly protected: string;
  readonly signature: string;
}

interface Algorithm {
  /** The JWS `alg`. */
  readonly name: string;
  readonly digest: string | null;
}

/** By the curve of an EC key, and otherwise by the key's type. */
const ALGORITHMS: Readonly<Partial<Record<string, Algorithm>>> = {
  prime256v1: { name: "ES256", digest: "sha256" },
  secp384r1: { name: "ES384", digest: "sha384" },
  secp521r1: { name: "ES512", digest: "sha512" },
  ed25519: { name: "EdDSA", digest: null },
  rsa: { name: "RS256", digest: "sha256" },
};

/** RFC 7518, section 3.3. */
const MIN_RSA_BITS = 2048;

/** A card varies with the request's URL. The cache is cleared when it is full. */
const MAX_CACHED_CARDS = 32;

export class CardSigner {
  /** The public key's JWK thumbprint (RFC 7638). */
  readonly keyId: string;
  readonly #key: KeyObject;
  readonly #algorithm: Algorithm;
  /** The card is public, so without a cache any client could make the server sign on every request. */
  readonly #signaturesByCard = new Map<string, readonly CardSignature[]>();

  constructor(cardKey: string | Buffer | KeyObject) {
    this.#key = parsePrivateKey(cardKey);
    this.#algorithm = selectAlgorithm(this.#key);
    const publicJwk = createPublicKey(this.#key).export({ format: "jwk" }) as JsonObject;
    this.keyId = hash("sha256", canonicalizeJson(publicJwk) ?? "", "base64url");
  }

  /** Returns `card` with `signatures`. It must have only fields of the 1.0 schema, and no implicit default value. */
  signCard(card: object): object {
    const cardText = JSON.stringify(card);
    if (this.#signaturesByCard.size > MAX_CACHED_CARDS) this.#signaturesByCard.clear();
    const signatures = this.#signaturesByCard.getOrInsertComputed(cardText, () => this.#createSignatures(cardText));
    return { ...card, signatures };
  }

  /**
   * The official JavaScript client parses a card into a form in which its verifier omits `securitySchemes` from the
   * payload. So a card with that field gets a second signature, over the other fields.
   */
  #createSignatures(cardText: string): CardSignature[] {
    const card: JsonObject = JSON.parse(cardText);
    const { securitySchemes, ...otherFields } = card;
    return (securitySchemes ? [card, otherFields] : [card]).map((payload) => this.#signPayload(payload));
  }

  #signPayload(payload: JsonObject): CardSignature {
    const header = encodeJson({ alg: this.#algorithm.name, kid: this.keyId, typ: "JOSE" });
    const signingInput = Buffer.from(`${header}.${encodeJson(payload)}`);
    const signature = sign(this.#algorithm.digest, signingInput, { key: this.#key, dsaEncoding: "ieee-p1363" });
    return { protected: header, signature: signature.toString("base64url") };
  }
}

function parsePrivateKey(cardKey: string | Buffer | KeyObject): KeyObject {
  if (cardKey instanceof KeyObject && cardKey.type === "private") return cardKey;
  try {
    return createPrivateKey(cardKey as string | Buffer);
  } catch {
    // The error has no `cause`, because Node.js quotes an invalid argument in its message.
    throw new GraphportError("invalid_input", "cardKey must be an unencrypted private key in PEM.");
  }
}

function selectAlgorithm({ asymmetricKeyType, asymmetricKeyDetails = {} }: KeyObject): Algorithm {
  const { namedCurve, modulusLength = MIN_RSA_BITS } = asymmetricKeyDetails;
  const algorithm = ALGORITHMS[namedCurve ?? asymmetricKeyType ?? ""];
  if (algorithm && modulusLength >= MIN_RSA_BITS) return algorithm;
  const message = `cardKey must be a P-256, P-384, P-521 or Ed25519 key, or an RSA key of at least ${MIN_RSA_BITS} bits.`;
  throw new GraphportError("invalid_input", message);
}

function encodeJson(value: JsonObject): string {
  return Buffer.from(canonicalizeJson(value) ?? "").toString("base64url");
}

/**
 * Returns the RFC 8785 form of `value`. Like the official verifier, it omits null and every empty string, array and
 * object, and returns `undefined` if nothing remains.
 */
function canonicalizeJson(value: Json | undefined): string | undefined {
  if (Array.isArray(value)) {
    const items = value.flatMap((item) => canonicalizeJson(item) ?? []);
    return items.length > 0 ? `[${items.join(",")}]` : undefined;
  }
  if (!isPlainObject(value)) return value === null || value === "" ? undefined : JSON.stringify(value);
  const sortedKeys = Object.keys(value).sort();
  const members = sortedKeys.flatMap((key) => {
    const text = canonicalizeJson((value as JsonObject)[key]);
    return text === undefined ? [] : `${JSON.stringify(key)}:${text}`;
  });
  return members.length > 0 ? `{${members.join(",")}}` : undefined;
}

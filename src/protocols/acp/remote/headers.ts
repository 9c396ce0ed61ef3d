// The headers that ACP's Streamable HTTP transport defines, in lower case as Node.js reports them.
export const CONNECTION_ID_HEADER = "acp-connection-id";
export const SESSION_ID_HEADER = "acp-session-id";

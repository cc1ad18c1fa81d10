// Written by `observer setup`, and removed by `observer setup --remove`.
// It holds no rules: it passes OpenCode's events to observer's hook, and the hook's answers back.
import { execFile } from "node:child_process"

const SETTINGS = __SETTINGS__
const TIMEOUT_MS = 3000
const MCP_SERVER = SETTINGS.mcp && { type: "local", command: SETTINGS.mcp }

// The hook's reply, or an empty one if anything goes wrong. It never rejects.
function callHook(request) {
  return new Promise((resolve) => {
    const child = execFile("/bin/sh", ["-c", SETTINGS.hook], { cwd: "/" }, (_, stdout) => resolve(stdout))
    child.stdin.on("error", () => {}).end(JSON.stringify(request))
    setTimeout(() => (child.kill(), resolve("")), TIMEOUT_MS).unref()
  })
    .then(JSON.parse)
    .catch(() => ({}))
}

// What both versions do. All but `beforeTool` return text for the model, or nothing.
function connect(cwd, tellUser) {
  const starts = new Map()

  async function ask(event, session, fields) {
    const reply = await callHook({ hook_event_name: event, session_id: session, cwd, ...fields })
    if (reply?.systemMessage) tellUser(reply.systemMessage)
    if (reply?.startIsOutdated) starts.delete(session)
    return { ...reply?.hookSpecificOutput, forUser: reply?.systemMessage ?? "" }
  }

  async function askAboutTool(event, session, tool, input, fields) {
    if (!SETTINGS.tools.includes(tool)) return {}
    return ask(event, session, { tool_name: tool, tool_input: input, ...fields })
  }

  return {
    // OpenCode builds its system prompt anew for each request.
    async start(session) {
      if (!starts.has(session)) starts.set(session, ask("SessionStart", session))
      return (await starts.get(session)).additionalContext
    },
    // After a compaction or a revert, the model has lost what it was given later.
    restart: (session) => void starts.delete(session),
    async prompt(session, prompt) {
      await this.start(session)
      return (await ask("UserPromptSubmit", session, { prompt })).additionalContext
    },
    endTurn: (session) => ask("Stop", session),
    async beforeTool(session, tool, input) {
      const answer = await askAboutTool("PreToolUse", session, tool, input)
      if (answer.permissionDecision !== "deny") return
      throw new Error(`${answer.permissionDecisionReason}\n${answer.forUser}`.trim()) // 2 has no toast
    },
    async afterTool(session, tool, input, failure) {
      return (await askAboutTool("PostToolUse", session, tool, input, { error: failure })).additionalContext
    },
  }
}

async function version1({ client, directory }) {
  const toast = async (message) => client.tui.showToast({ body: { message, variant: "info" } })
  const observer = connect(directory, (message) => toast(message).catch(() => {}))
  return {
    async config(config) {
      if (MCP_SERVER) config.mcp = { observer: MCP_SERVER, ...config.mcp }
    },
    async event({ event }) {
      if (["session.compacted", "message.removed"].includes(event.type)) observer.restart(event.properties.sessionID)
      if (event.type === "session.idle") await observer.endTurn(event.properties.sessionID)
    },
    async "experimental.chat.system.transform"({ sessionID }, { system }) {
      const text = sessionID && (await observer.start(sessionID))
      if (text) system.push(text)
    },
    async "chat.message"({ sessionID }, { message, parts }) {
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic)
      const text = typed.length && (await observer.prompt(sessionID, typed.map((part) => part.text).join("\n")))
      if (!text) return
      const id = `${parts.at(-1).id}z` // parts are ordered by id
      parts.push({ id, sessionID, messageID: message.id, type: "text", synthetic: true, text })
    },
    "tool.execute.before": ({ sessionID, tool }, { args }) => observer.beforeTool(sessionID, tool, args),
    async "tool.execute.after"({ sessionID, tool, args }, result) {
      const text = await observer.afterTool(sessionID, tool, args, result?.metadata?.exit ? result.output : "")
      if (text) result.output += `\n\n${text}`
    },
  }
}

async function version2({ location, session, tool, mcp, event }) {
  if (!tool?.hook) return // version 1 calls this too
  const observer = connect(location.directory, () => {})
  await session.hook("context", async ({ sessionID, system }) => {
    const text = await observer.start(sessionID)
    if (text) system.push({ type: "text", text })
  })
  await session.hook("prompt", async ({ sessionID, prompt }) => {
    const text = await observer.prompt(sessionID, prompt.text)
    if (text) await session.synthetic({ sessionID, text, resume: false }).catch(() => {})
  })
  await tool.hook("execute.before", (call) => observer.beforeTool(call.sessionID, call.tool, call.input))
  await tool.hook("execute.after", async (call) => {
    if (!call.result) return
    const { content = [], metadata } = call.result
    const blocks = typeof content === "string" ? [{ type: "text", text: content }] : content
    const text = await observer.afterTool(call.sessionID, call.tool, call.input, metadata?.exit ? blocks[0]?.text : "")
    if (text) call.result = { ...call.result, content: [...blocks, { type: "text", text }] }
  })
  await mcp.transform((servers) => {
    if (MCP_SERVER && !servers.get("observer")) servers.set("observer", MCP_SERVER)
  })
  const follow = async () => {
    const types = ["session.compaction.ended", "session.revert.committed"]
    for await (const { type, data } of event.subscribe({ types })) {
      if (types.includes(type)) observer.restart(data.sessionID)
    }
  }
  follow().catch(() => {})
}

export default { id: "observer", server: version1, setup: version2 }

// Asks through the Vercel AI SDK. The providers that read no variable are given a made-up host, which is never looked up.
require("dns").lookup = (host, ...more) => more.at(-1)(new Error(`${host} was looked up`));
const { generateText, streamText } = require("ai");

const far = (path) => ({ baseURL: `http://models.invalid${path}`, apiKey: "made-up" });
const models = [
  require("@ai-sdk/openai").openai("m"),
  require("@ai-sdk/anthropic").anthropic("m"),
  require("@ai-sdk/google").createGoogleGenerativeAI(far("/v1beta"))("m"),
  require("@ai-sdk/groq").createGroq(far("/v1"))("m"),
  require("@ai-sdk/mistral").createMistral(far("/v1"))("m"),
];
globalThis.AI_SDK_LOG_WARNINGS = false;

(async () => {
  for (const model of models) {
    const call = { model, prompt: `Hi, ${model.provider}`, maxRetries: 0 };
    console.log((await generateText(call)).text);
    console.log(await streamText(call).text);
  }
})();

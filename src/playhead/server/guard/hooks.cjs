// Finds a Node program's model calls as they leave it. hooks.py does the same in Python, by the same rules.
"use strict";

const fs = require("fs");
const http = require("http");
const https = require("https");
const net = require("net");

const rules = JSON.parse(process.env.PLAYHEAD_GUARD || "null");
const matches = (pattern, text) => new RegExp(pattern).test(text);
const addressOf = (url) => `${url.hostname}:${url.port || (url.protocol === "https:" ? 443 : 80)}`;
const plainOf = (url) => `${url.protocol}//${addressOf(url)}${url.pathname}`;
const isOpen = (address) => matches(rules.allowed, address);
const stopped = (address) => new Error(`Playhead is playing back, and stopped ${address}`);

function report(event, url) {
  try {
    fs.appendFileSync(rules.report, `${event} ${url}\n`, { flag: fs.constants.O_WRONLY | fs.constants.O_APPEND });
  } catch {
    // The program has outlived Playhead.
  }
}

function namesModel(body) {
  const text = ArrayBuffer.isView(body) ? Buffer.from(body.buffer, body.byteOffset, body.byteLength).toString() : body;
  return typeof text === "string" && rules.fields.every((field) => matches(field, text));
}

// Whether only the body can tell if a request is a model call.
function dependsOnBody(method, url) {
  return method === "POST" && !isOpen(addressOf(url)) && matches(rules.common_paths, url.pathname);
}

// The gateway's URL for a request, or null if it goes where it was sent.
function redirect(method, url, body) {
  if (isOpen(addressOf(url))) return null;
  const isModelHost = matches(rules.hosts, addressOf(url));
  const isPost = method === "POST";
  const isCall =
    (isPost && matches(rules.paths, url.pathname)) || (dependsOnBody(method, url) && (isModelHost || namesModel(body)));
  if (!(isCall || (isModelHost && (isPost || rules.offline)))) return null;
  const plain = plainOf(url);
  const provider = isCall && rules.providers.find(([base]) => plain.startsWith(`${base}/`));
  if (provider) return rules.gateway + provider[1] + plain.slice(provider[0].length) + url.search;
  report(rules.offline ? "redirected" : "live", plain);
  return rules.offline ? rules.gateway + rules.other_path + url.pathname + url.search : null;
}

function parse(text) {
  try {
    return new URL(text);
  } catch {
    return null;
  }
}

function patchFetch() {
  const send = globalThis.fetch;
  globalThis.fetch = async function fetch(input, options) {
    const request = input instanceof Request ? input : null;
    const url = parse(request ? request.url : String(input));
    if (!url || !url.protocol.startsWith("http")) return send(input, options);
    const method = (options?.method ?? request?.method ?? "GET").toUpperCase();
    const body = options?.body ?? (request && dependsOnBody(method, url) ? await request.clone().text() : null);
    const target = redirect(method, url, body);
    if (!target) return send(input, options);
    // A dispatcher may lead to a proxy.
    return send(request ? new Request(target, request) : target, { ...options, dispatcher: undefined });
  };
}

// The body comes after the connection is chosen, so a call that is known only by its body cannot be redirected.
function watchBody(request, url) {
  let isFirst = true;
  for (const name of ["write", "end"]) {
    const send = request[name];
    request[name] = function (data, ...more) {
      if (isFirst && namesModel(data)) {
        report(rules.offline ? "stopped" : "live", plainOf(url));
        if (rules.offline) request.destroy(stopped(addressOf(url)));
      }
      isFirst = false;
      return request.destroyed && rules.offline ? request : send.call(this, data, ...more);
    };
  }
  return request;
}

function patchRequest(library, protocol, sendPlain) {
  const send = library.request;
  library.request = function request(...args) {
    const hasUrl = typeof args[0] === "string" || args[0] instanceof URL;
    const given = args.slice(hasUrl ? 1 : 0).find((each) => each && typeof each === "object") ?? {};
    const first = (hasUrl && parse(args[0])) || {};
    const host = given.hostname ?? first.hostname ?? given.host ?? "localhost";
    const path = given.path ?? (first.pathname ?? "/") + (first.search ?? "");
    const origin = `${protocol}//${net.isIPv6(host) ? `[${host}]` : host}:${given.port ?? first.port ?? ""}`;
    // A request to a proxy has the whole URL for its path.
    const url = parse(path.startsWith("/") ? origin + path : path);
    const method = (given.method ?? "GET").toUpperCase();
    if (!url || method === "CONNECT") return send.apply(this, args);
    const target = redirect(method, url);
    if (!target) {
      const sent = send.apply(this, args);
      const isKnown = matches(rules.hosts, addressOf(url)) || matches(rules.paths, url.pathname);
      return !isKnown && dependsOnBody(method, url) ? watchBody(sent, url) : sent;
    }
    const headers = Object.fromEntries(Object.entries(given.headers ?? {}).filter(([name]) => !/^host$/i.test(name)));
    const options = { method, headers, auth: given.auth, signal: given.signal, timeout: given.timeout, agent: false };
    return sendPlain(target, options, args.find((each) => typeof each === "function"));
  };
}

// Under playback, stops whatever else connects to a model host, such as HTTP/2 or a WebSocket.
function patchSocket() {
  const connect = net.Socket.prototype.connect;
  net.Socket.prototype.connect = function (...args) {
    const [first, second] = Array.isArray(args[0]) ? args[0] : args;
    const address = (typeof first === "object" ? `${first?.host}:${first?.port}` : `${second}:${first}`).toLowerCase();
    if (!matches(rules.hosts, address) || isOpen(address)) return connect.apply(this, args);
    report("stopped", address);
    this.connecting = true;
    process.nextTick(() => this.destroy(stopped(address)));
    return this;
  };
}

if (rules) {
  const sendPlain = http.request;
  if (globalThis.fetch) patchFetch();
  patchRequest(http, "http:", sendPlain);
  patchRequest(https, "https:", sendPlain);
  if (rules.offline) patchSocket();
  require("module").syncBuiltinESMExports();
}

// The WebSocket to the server. One request is in flight at a time and the rest wait here, so that a stalled
// connection cannot buffer steps that the participant has not seen.

const PING_INTERVAL_MS = 1000;
const STALL_TIMEOUT_MS = 1000;
const RESPONSE_TIMEOUT_MS = 4000;
const CONNECT_TIMEOUT_MS = 15000;
const RECONNECT_DELAY_MS = 1000;
// The close codes of server.py.
const CLOSE_STATES = { 4000: "rejected", 4001: "stopped", 4002: "saveFailed" };

export class Connection {
  /** connecting, open, stalled, lost, or one of CLOSE_STATES. Requests are accepted only while it is open. */
  state = "connecting";
  closeReason = "";
  #url;
  #onView;
  #onStateChange;
  #socket = null;
  #pendingRequests = [];
  #isAwaitingResponse = false;
  #serverTime = null;
  #timers = [];

  constructor(url, { onView, onStateChange }) {
    this.#url = url;
    this.#onView = onView;
    this.#onStateChange = onStateChange;
    this.#openSocket();
  }

  get isBusy() {
    return this.#isAwaitingResponse;
  }

  sendRequest(request) {
    if (this.state !== "open") return;
    this.#pendingRequests.push(request);
    if (!this.#isAwaitingResponse) this.#sendNextRequest();
  }

  #openSocket() {
    this.#socket = new WebSocket(this.#url);
    this.#socket.onmessage = ({ data }) => this.#handleMessage(JSON.parse(data));
    this.#socket.onclose = ({ code, reason }) => this.#handleClose(code, reason);
    this.#replaceTimers([CONNECT_TIMEOUT_MS, () => this.#handleClose()]);
  }

  #sendNextRequest() {
    this.#isAwaitingResponse = true;
    this.#socket.send(JSON.stringify({ ...this.#pendingRequests.shift(), server_time: this.#serverTime }));
    this.#replaceTimers(
      [STALL_TIMEOUT_MS, () => this.#setState("stalled")],
      [RESPONSE_TIMEOUT_MS, () => this.#handleClose()],
    );
  }

  #handleMessage(message) {
    this.#isAwaitingResponse = false;
    this.#serverTime = message.server_time;
    this.#replaceTimers([PING_INTERVAL_MS, () => this.sendRequest({ ping: true })]);
    if (this.#pendingRequests.length) this.#sendNextRequest();
    if ("episode" in message) this.#onView(message);
    if (this.state !== "open") this.#setState("open");
  }

  #handleClose(code, reason = "") {
    this.#socket.onmessage = null;
    this.#socket.onclose = null;
    this.#socket.close();
    this.closeReason = reason;
    // A failed attempt to reconnect does not replace the reason that the server gave.
    const hasServerReason = Object.values(CLOSE_STATES).includes(this.state);
    this.#setState(CLOSE_STATES[code] ?? (hasServerReason ? this.state : "lost"));
    if (this.state === "rejected") this.#replaceTimers();
    else this.#replaceTimers([RECONNECT_DELAY_MS, () => this.#openSocket()]);
  }

  #setState(state) {
    this.state = state;
    this.#pendingRequests = [];
    this.#onStateChange();
  }

  /** Cancels every timer, and starts one for each `[delayMs, callback]`. */
  #replaceTimers(...timeouts) {
    this.#timers.forEach(clearTimeout);
    this.#timers = timeouts.map(([delayMs, callback]) => setTimeout(callback, delayMs));
  }
}

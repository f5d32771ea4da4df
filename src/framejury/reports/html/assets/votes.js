// Votes, and one click further, the exact prompt and every raw reply.

const NO_IMAGE = {
  missing: "The file was not found",
  changed: "The file has changed since the run",
  unreadable: "The file cannot be decoded",
  "over-limit": "Over the limit. Use --frame-limit all",
  video: "Sent as video",
  audio: "Sent as audio",
};

function said(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "number") return brief(value);
  if (Array.isArray(value)) return plural(value.length, "item");
  return value && typeof value === "object" ? Object.values(value).map(said).join(" · ") : String(value);
}

const voter = (run, vote) => vote.model + (run.manifest.rules.samples > 1 ? ` #${vote.sample + 1}` : "");
/** A panel's "tie" is put in other words, as a judge may also answer that two texts tie. */
const statusWord = status => (status === "tie" ? "no majority" : status);
const withOrder = (question, text) => [text, question.order && `order ${question.order}`].filter(Boolean).join(", ");
const outcome = (one, text = said) =>
  (one.status === "ok" ? badge(text(one.value)) : badge(statusWord(one.status), ["skipped", "alone"].includes(one.status) ? "" : "warn"));

function picture(frame, label) {
  const where = frame.time == null ? frame.file : `${frame.file} at ${brief(frame.time)} s`;
  return h("figure", {title: where},
    typeof frame.image === "number"
      ? h("img", {src: `data:image/jpeg;base64,${byId(`image-${frame.image}`).textContent}`, alt: where})
      : h(".absent", NO_IMAGE[frame.image]),
    h("figcaption", label && h("b", label), frame.time == null ? frame.file : `${brief(frame.time)} s`));
}

/** `counts` picks the fields that must be equal. */
function agrees({value}, verdict, counts = () => true) {
  if (value?.constructor !== Object) return JSON.stringify(value) === JSON.stringify(verdict.value);
  return verdict.value != null && Object.keys(value).every(name => !counts(value[name]) || value[name] === verdict.value[name]);
}

/** A button with a dot for each vote: filled if it is with the verdict, hollow if not, and amber if it failed. */
function votesButton(row, question, label = "") {
  const kind = vote => (vote.status === "skipped" ? "skipped" : vote.status !== "ok" ? "failed" : agrees(vote, question) || !question.split ? "with" : "against");
  return h("button.votes", {onclick: () => showCalls(row, question), title: "The prompt and the raw replies"},
    question.votes.map(vote => h(`i.${kind(vote)}`)), h("span", label || plural(question.votes.length, "vote")));
}

/** The reason of a vote that agrees with the verdict. With fields, no vote need have the median scores. */
function reasonOf(question) {
  const votes = question?.votes.filter(one => one.status === "ok" && one.reason) ?? [];
  const vote = votes.find(one => agrees(one, question)) ?? votes.find(one => agrees(one, question, value => typeof value !== "number"));
  return vote && h("p.reason", vote.reason);
}

const attemptsOf = (row, vote) => vote.calls.filter(key => row.calls.has(key)).map(key => ({key, ...row.calls.get(key)}));

function sentFrames(row, call) {
  const frames = call.shown.map(([sha256, time]) => row.frames.find(one => one.sha256 === sha256 && one.time === time));
  return frames.length > 0 && h(".strip", frames.map(frame => frame && picture(frame)));
}

function repliesOf(row, vote) {
  const attempts = attemptsOf(row, vote);
  const hint = text => h("p.hint", text);
  if (attempts.length > 0) return [!vote.call && hint("The vote failed, but these replies came before that."), attempts.map(rawReply)];
  if (vote.calls.length > 0) return hint(`Its reply is not in this report. In calls.jsonl, its key is ${vote.calls.at(-1)}.`);
  if (vote.status === "skipped") return hint("Not asked: the verdict was settled.");
  return hint(row.run.manifest.format < 3 ? "No reply came to its last attempt. Any earlier ones are in calls.jsonl." : "No reply came.");
}

function rawReply(call, n, all) {
  const {text, reasoning, probabilities, logprobs, ...about} = call.reply;
  const extra = (title, content) => content != null && h("details", h("summary", title), h("pre", content));
  return h(".attempt",
    h("small", [
      all.length > 1 && `Attempt ${n + 1} of ${all.length}`,
      about.served_model, about.date, `finish: ${about.finish}`,
      about.input_tokens != null && `${count(about.input_tokens)} tokens in`,
      about.output_tokens != null && `${count(about.output_tokens)} out`,
      about.cost_usd != null && dollars(about.cost_usd), `key ${call.key.slice(0, 12)}`,
    ].filter(Boolean).join(" · ")),
    h("pre.reply", text),
    Object.entries(probabilities ?? {}).map(([name, shares]) => h(".shares", h("small", name),
      Object.entries(shares).map(([option, p]) => h("span.heat", {style: {"--share": `${45 * p}%`}}, h("b", option), ` ${number(p)}`)))),
    extra("Reasoning", reasoning),
    extra("Log-probabilities", logprobs && JSON.stringify(logprobs)));
}

function showCalls(row, question) {
  const dialog = byId("dialog");
  const attempts = question.votes.map(vote => attemptsOf(row, vote));
  const [asked] = attempts.flat();
  const encoders = row.run.manifest.rules.judges.filter(judge => judge.local?.calibration?.startsWith("image-text")).map(judgeName);
  const named = value => question.fields.map(({name}) => `${name}: ${said(value[name])}`).join(" · ");
  const entry = question.votes.find(one => one.entry != null)?.entry;
  // A local judge is asked alone what a hosted one is asked in a pack.
  const prompts = groupBy([...attempts.keys()].filter(n => attempts[n].length > 0), n => row.text(attempts[n][0].prompt));
  const prompt = ([text, voters]) =>
    [prompts.size > 1 && h("small", `To ${distinct(voters.map(n => question.votes[n].model)).join(", ")}`), h("pre.prompt", text)];
  const vote = one => h(".vote",
    h("h4", voter(row.run, one), outcome(one, question.fields.length > 0 ? named : said), one.entry != null && h("small", `entry ${one.entry}`),
      one.probability != null && h("small", `probability of yes: ${number(one.probability)}`)),
    one.choice && h("p", one.choice),
    one.reason && h("p.reason", one.reason),
    repliesOf(row, one));
  fill(dialog,
    h("header", h("h3", question.step, h("small.asked", withOrder(question, entry == null ? question.subject : `entry ${entry}: ${question.subject}`))),
      h("button", {onclick: () => dialog.close()}, "Close")),
    h(".exchange",
      h("div", h("h2", "Prompt"),
        asked && sentFrames(row, asked),
        asked ? [...prompts].map(prompt) : h("p.hint", "A prompt is kept with its reply, and there is none here."),
        encoders.map(name => h("p.hint", `${name} reads no prompt: it only compares the frame with each caption.`)),
        attempts.some(calls => calls.length > 1) && h("p.hint", "A re-ask may add a reminder of the answer's form, which is not stored.")),
      h("div", h("h2", "Replies"),
        entry != null && h("p.hint", `One call can ask about many entries. These votes are on its entry ${entry}.`),
        question.votes.map(vote))));
  dialog.showModal();
  dialog.scrollTop = 0;
}

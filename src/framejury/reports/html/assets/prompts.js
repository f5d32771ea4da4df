// The prompt files, as the run stored them.

function prompts(report, run) {
  const source = text => text.split(/(\{\{.*?\}\}|\{%.*?%\})/).map((part, n) => (n % 2 ? h("mark", part) : part));
  const card = prompt => h(".card",
    h("h3", prompt.name, badge(`v${prompt.version}`, "accent"), h("small", prompt.description)),
    facts([["Step", prompt.step], ["Answer", prompt.answer.type], ["SHA-256", h("code", prompt.sha256)]]),
    h("pre", source(prompt.source)));
  return h(".page", run.prompts.length
    ? section("Prompts", "The templates. To see one as it was filled in and sent, open a vote under Rows.", run.prompts.map(card))
    : section("Prompts", "This run asked no judge, so it used no prompt."));
}

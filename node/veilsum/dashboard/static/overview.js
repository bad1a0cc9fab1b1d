// The first page. Like each page, it gives its elements and show(), which brings them up to date.

const MOST_METRICS = 6;

function verdict(box, report) {
  const pending = !store.caughtUp && report.ok;
  const rebuilt = report.queries
    ? `Queries on record: ${whole(report.queries.length)}`
    : report.vertical
      ? `Parties with different columns: ${whole(report.vertical.parties.length)}`
      : report.with_key
        ? `${count(report.rounds, "round")} rebuilt bit for bit`
        : "Without a key, no model was rebuilt";
  const isUnread = (round) => round.closed === "finalised" && ["public", "skipped"].includes(round.depth);
  const unread = report.with_key ? store.rounds.filter(isUnread).length : 0;
  const asides = [
    unread && `${unread} not rebuilt`,
    report.void_rounds && `${report.void_rounds} void`,
    report.expired_rounds && `${report.expired_rounds} too old to have blobs`,
    report.outvoted.length && `${count(report.outvoted.length, "fault")} withstood`,
  ];
  const passed = `Audit passed${report.with_key ? "" : " without a key"}${report.ending ? "" : " so far"}`;
  const title = pending
    ? "Auditing…"
    : report.ok
      ? passed
      : `Audit failed: ${count(report.findings.length, "finding")}`;
  box.parentNode.className = `card verdict ${!report.ok ? "failed" : pending || !report.with_key || unread || report.withdrawn.some((request) => !request.is_met) ? "partial" : ""}`;
  const abandoned = report.abandoned.map(
    (old) => `Chain rounds ${old.first_round} to ${old.last_round} were abandoned.`,
  );
  const withdrawn = report.withdrawn.map(
    (request) =>
      `${request.is_met ? "The model is free of" : "The model STILL HOLDS"} the data that ${request.address} withdrew in chain round ${request.chain_round}.`,
  );
  redraw(box, [title, rebuilt, asides, abandoned, withdrawn], () => [
    el("h1", {}, title),
    el("p", {}, `${[rebuilt, ...asides.filter(Boolean)].join(", ")}.`),
    ...[...abandoned, ...withdrawn].map((line) => el("p", {}, line)),
  ]);
}

function scopeOf(report) {
  const lists = {
    Checked: report.checked,
    "Not checked": report.unchecked,
    "Attested by the seats": report.attested,
    Assumed: report.assumptions,
  };
  const part = ([title, lines]) =>
    lines.length > 0 && [
      el("h3", {}, title),
      el(
        "ul",
        {},
        lines.map((line) => el("li", {}, line)),
      ),
    ];
  const settings = Object.entries(report.charter ?? report.terms ?? {}).map(([key, value]) => `${key} = ${value}`);
  const hashes = {
    Federation: report.federation,
    History: report.history_hash,
    Model: report.model_hash,
    Charter: report.charter_hash,
  };
  return [
    ...Object.entries(lists).map(part),
    soft("Gas, and metrics other than the held-out ones, are no part of the record, and are not audited."),
    report.tie && [el("h3", {}, "The record's tie to the chain"), el("p", {}, report.tie)],
    el("h3", {}, report.charter ? "Hashes and the charter" : "Hashes and the contract's terms"),
    facts([...Object.entries(hashes), ["Settings", settings.join("; ")]].map(([name, value]) => [name, hash(value)])),
  ];
}

function nowOf(now) {
  const steps = Object.entries(now.posted),
    current = steps.findIndex(([name]) => name === now.step);
  const step = ([name, posted], place) => {
    const marks = { className: place < current ? "done" : "", ariaCurrent: place === current ? "step" : null };
    return el("li", marks, el("b", {}, name), el("small", {}, posted));
  };
  const title = steps.length
    ? `Chain round ${now.chain_round}, with ${whole(now.rounds_left)} still to finalise`
    : now.step;
  const rows = [
    ["Waiting for", memberLinks(now.waiting.members)],
    ["Deadline", now.deadline === null ? "None" : moment(now.deadline)],
    ["Committee", memberLinks(now.seats)],
  ];
  return [
    el("h2", {}, title),
    steps.length > 0 && styled("ol", "steps", steps.map(step)),
    el("p", {}, now.waiting.why),
    facts(rows),
  ];
}

function tilesOf(metric) {
  const { rounds, members, overview } = store,
    { epsilon, charter } = overview.report,
    latest = rounds.findLast((round) => round.metrics[metric] != null);
  const gas = total(rounds.map((round) => round.gas));
  return [
    ["Federation", overview.report.ending?.replace("_", " ") ?? (store.isReport ? "not ended" : "running")],
    latest && [metric[0].toUpperCase() + metric.slice(1), figure(latest.metrics[metric])],
    ["Members", whole(members.filter((member) => member.active).length)],
    [`Paid, ${symbol()}`, figure(store.units(total(rounds.map((round) => round.paid_wei))))],
    gas && ["Gas", compact(gas)],
    epsilon != null && [`Epsilon, of ${charter["dp.epsilon"]}`, figure(epsilon)],
    ["Blobs", size(total(rounds.map((round) => round.bytes)))],
  ].filter(Boolean);
}

function provenanceOf({ round, chain_round, model_hash, transaction, contributors, abandoned }) {
  const columns = [
    column.member,
    numbers("Updates", (c) => c.updates),
    numbers("Unchecked", (c) => c.unchecked_updates || null),
  ];
  const who = table("Who contributed to it", [...columns, column.money("Earned", "earned_wei")]);
  who.show(contributors);
  const rows = [
    ["Chain round", roundLink(chain_round)],
    ["Model hash", hash(model_hash)],
    ["Transaction", hash(transaction)],
  ];
  return [card(`The file is the ${abandoned ? "ABANDONED " : ""}model of round ${round}`, facts(rows)), who.node];
}

function overviewPage() {
  const [headline, scope, tiles, now, charts] = [
    el("div"),
    el("div"),
    styled("div", "tiles"),
    card(),
    styled("div", "grid"),
  ];
  const top = card("", headline, el("details", { open: store.isReport }, el("summary", {}, "What was checked"), scope));
  const noCurve = card(
    "Learning curve",
    soft(
      "With no evaluate in the charter, the record holds no test results. Give the dashboard --data to try each round's model on your own rows.",
    ),
  );
  const [findings, map, curves] = [findingsOf(() => true), fateMap(), new Map()];
  const agreement = ["accepted", "rejected"].map((name) => ({
    label: name,
    colour: name,
    value: (round) => round[`${name}_score`],
  }));
  const scores = chart("Median score against the reference", agreement);
  const costs = [
    chart(
      `Paid, ${symbol()}`,
      single("paid", (round) => store.units(round.paid_wei)),
      { fromZero: true },
    ),
    chart(
      "Gas",
      single("gas", (round) => round.gas),
      { format: compact, fromZero: true },
    ),
    chart(
      "Bytes on IPFS",
      single("bytes", (round) => round.bytes),
      { format: size, fromZero: true },
    ),
  ];
  const privacy = chart(
    "Epsilon spent, by the trainer that has spent most",
    single("epsilon", (round) => round.epsilon),
    { fromZero: true },
  );
  charts.append(noCurve, scores.node, privacy.node);
  const fates = (of) =>
    Object.values(FATES).map((name) =>
      numbers(name[0].toUpperCase() + name.slice(1), (row) => of(row)[name] || null, whole),
    );
  const members = table("Members", [
    column.member,
    { title: "Role", value: (member) => member.role + (member.active ? "" : ", gone") },
    ...fates((member) => member.tally),
    column.money("Earned", "earned_wei"),
    column.money("Stake", "stake_wei"),
    column.money("Slashed", "slashed_wei"),
    column.money("Unclaimed", "unclaimed_wei"),
    numbers("Epsilon", (member) => member.epsilon),
  ]);
  const rounds = table("Rounds", [
    column.round,
    { title: "State", value: stateOf },
    { title: "Audit", value: checkOf },
    ...fates((round) => round.counts),
    numbers("Gas", (round) => round.gas, whole),
    numbers("Bytes", (round) => round.bytes, size),
    { title: "Closed", value: (round) => round.closed_at, cell: (round) => moment(round.closed_at), kind: "number" },
  ]);

  function show() {
    const { report } = store.overview,
      metrics = [...new Set(store.rounds.flatMap((round) => Object.keys(round.metrics)))];
    verdict(headline, report);
    redraw(scope, [report.history_hash, report.checked, report.unchecked, report.tie], () => scopeOf(report));
    const figures = tilesOf(metrics[0]);
    redraw(tiles, figures, () =>
      figures.map(([name, value]) => card("", styled("span", "soft name", name), el("b", {}, value))),
    );
    now.hidden = !store.overview.now || report.ending !== null || !store.caughtUp;
    if (!now.hidden) redraw(now, store.overview.now, () => nowOf(store.overview.now));
    for (const name of metrics.slice(0, MOST_METRICS).filter((name) => !curves.has(name))) {
      curves.set(
        name,
        chart(
          `Learning curve: ${name}`,
          single(name, (round) => round.metrics[name]),
        ),
      );
      noCurve.before(curves.get(name).node);
    }
    noCurve.hidden = metrics.length > 0 || store.isReport || !store.rounds.some((round) => round.round);
    for (const each of [...curves.values(), scores, privacy, ...costs]) each.show(store.rounds);
    findings.show();
    map.show();
    members.show(store.members.map((member) => ({ ...member, tally: { ...store.tally(member) } })));
    rounds.show(store.rounds.toReversed());
  }

  const model = store.overview.report.model ? provenanceOf(store.overview.report.model) : [];
  return {
    nodes: [
      top,
      findings.faults,
      ...model,
      tiles,
      now,
      charts,
      map.node,
      styled(
        "div",
        "grid",
        costs.map((cost) => cost.node),
      ),
      members.node,
      rounds.node,
      findings.withstood,
    ],
    show,
  };
}

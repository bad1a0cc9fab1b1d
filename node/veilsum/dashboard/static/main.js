// Chooses the page, and keeps it up to date.

const POLL_MS = 1000;
const [main, statusLine] = [document.querySelector("main"), document.getElementById("status")];
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
let page = null;

function route() {
  if (!store.overview) return;
  const round = location.hash.match(/^#\/round\/(\d{1,10})$/),
    member = location.hash.match(/^#\/member\/(0x[0-9a-f]{40})$/);
  page = round ? roundPage(Number(round[1])) : member ? memberPage(member[1]) : overviewPage();
  main.replaceChildren(...page.nodes);
  scrollTo(0, 0);
  return page.show();
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  page?.show();
}

async function poll() {
  try {
    if ((await store.takeNews()) && store.overview) {
      const { federation, chain_id, statement } = store.overview.report;
      document.getElementById("federation").textContent = `${federation} on chain ${chain_id}`;
      if (!page && statement && !location.hash) location.hash = `#/member/${statement.account.address}`;
      await (page ? page.show() : route());
    }
    statusLine.textContent = store.isReport
      ? "Report"
      : store.trouble || (store.caughtUp ? "Live" : "Reading the record…");
  } catch (error) {
    statusLine.textContent = "Not connected";
    if (!(error instanceof TypeError && /fetch|load/i.test(error.message))) throw error;
  } finally {
    if (!store.isReport) setTimeout(poll, POLL_MS);
  }
}

onhashchange = route;
prefersDark.onchange = () => setTheme(prefersDark.matches);
document.getElementById("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
setTheme(prefersDark.matches);
poll();

const partsOf = (run) => document.querySelectorAll(`[data-run="${run}"]`);
const table = document.getElementById("runs");

// Numbers come before texts, and empty cells are last in either direction.
function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keyed = [...table.tBodies[0].rows].map((row) => {
    const text = row.cells[heading.cellIndex].textContent.trim();
    return { row, text, kind: text === "" || text === "nan" ? 2 : Number(isNaN(text)) };
  });
  const order = (a, b) => (a.kind ? a.text.localeCompare(b.text, "en", { numeric: true }) : a.text - b.text);
  keyed.sort((a, b) => a.kind - b.kind || sign * order(a, b));
  for (const { row } of keyed) {
    table.tBodies[0].append(row);
    const cells = document.querySelectorAll(`#samples [data-run="${row.dataset.run}"]`);
    for (const cell of cells) cell.parentNode.append(cell);
  }
}

function find(run) {
  for (const part of document.querySelectorAll(".found")) part.classList.remove("found");
  for (const part of partsOf(run)) part.classList.add("found");
  document.body.classList.toggle("finding", run !== undefined);
}

if (table) {
  for (const heading of table.tHead.rows[0].cells) heading.onclick = () => sortBy(heading);
  table.onchange = ({ target }) => {
    const parts = partsOf(target.closest("tr").dataset.run);
    for (const part of parts) part.classList.toggle("hidden", !target.checked);
  };
  document.onmouseover = ({ target }) => find(target.closest("tr[data-run], g")?.dataset.run);
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("img, video")) target.classList.toggle("enlarged");
});

// One sound at a time.
document.addEventListener("play", ({ target }) => {
  if (target.tagName !== "AUDIO") return;
  for (const other of document.querySelectorAll("audio")) if (other !== target) other.pause();
}, true);

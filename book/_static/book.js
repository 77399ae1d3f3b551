// Mends some habits of the theme.
addEventListener("DOMContentLoaded", () => {
  // From disk, a browser opens a download link in place of saving it. A script may still be loaded.
  for (const link of document.querySelectorAll("a[href$='.ipynb']")) {
    link.addEventListener("click", (event) => {
      if (link.protocol !== "file:") return;
      event.preventDefault();
      const script = Object.assign(document.createElement("script"), { src: `${link.href}.js` });
      script.onload = () => {
        const href = URL.createObjectURL(new Blob([window.coldpacNotebook], { type: "application/x-ipynb+json" }));
        Object.assign(document.createElement("a"), { href, download: link.href.split("/").pop() }).click();
      };
      document.head.append(script);
    });
  }

  // On a phone, the drawer of contents would stay open over the chosen section.
  for (const link of document.querySelectorAll(".bd-sidebar-secondary a[href^='#']")) {
    link.addEventListener("click", () => {
      document.querySelectorAll("input.sidebar-toggle").forEach((toggle) => (toggle.checked = false));
      document.querySelectorAll("dialog[open]").forEach((drawer) => drawer.close());
    });
  }
});

// A table that is too wide is set in smaller type. If that is not enough, it is stacked: each row
// becomes a block of labelled cells.
function fit(table) {
  const tooWide = () => table.offsetWidth > table.parentElement.clientWidth;
  table.classList.remove("tight", "stacked");
  if (!tooWide()) return;
  table.classList.add("tight");
  if (!tooWide()) return;
  const headings = [...table.querySelectorAll("thead :is(th, td)")];
  for (const cell of table.querySelectorAll("tbody td")) {
    // Headings can span columns, so a cell's are found by where they stand.
    const { x, width } = cell.getBoundingClientRect();
    const above = headings.filter((heading) => {
      const { left, right } = heading.getBoundingClientRect();
      return left < x + width / 2 && x + width / 2 < right;
    });
    cell.dataset.label = above.map((heading) => heading.textContent.trim()).filter(Boolean).join(": ");
  }
  // The headings that span rows are repeated in each of their blocks.
  const labels = new Map();
  for (const heading of table.querySelectorAll("tbody th[rowspan]")) {
    const first = heading.parentElement.sectionRowIndex;
    for (const row of [...table.tBodies[0].rows].slice(first, first + heading.rowSpan)) {
      labels.set(row, [...(labels.get(row) ?? []), heading.textContent]);
      row.dataset.label = labels.get(row).join(", ");
    }
  }
  table.classList.add("stacked");
}

const tables = () => document.querySelectorAll(".bd-article table:has(thead)");

addEventListener("DOMContentLoaded", () => {
  for (const table of tables()) {
    fit(table);
    // The room changes when a phone is turned, or when a tab or a drop-down is opened.
    let room;
    new ResizeObserver(([{ contentRect }]) => {
      if (contentRect.width !== room) requestAnimationFrame(() => fit(table));
      room = contentRect.width;
    }).observe(table.parentElement);
  }
});

// Paper is white, whichever theme the screen has. No script runs once the page has been laid out
// for it, so the tables are fitted beforehand, to a column as wide as the paper's.
addEventListener("beforeprint", () => {
  const { dataset, classList } = document.documentElement;
  const theme = dataset.theme;
  dataset.theme = "light";
  classList.add("paper");
  tables().forEach(fit);
  const restore = () => {
    dataset.theme = theme;
    classList.remove("paper");
    tables().forEach(fit);
  };
  addEventListener("afterprint", restore, { once: true });
});

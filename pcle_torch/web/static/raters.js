for (const button of document.querySelectorAll(".copy")) {
  button.onclick = async () => {
    const link = button.previousElementSibling;
    link.select();
    // The clipboard's own interface is missing on plain HTTP from another machine.
    if (navigator.clipboard) await navigator.clipboard.writeText(link.value);
    else document.execCommand("copy");
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
}
for (const select of document.querySelectorAll("#raters select")) {
  select.onchange = () => select.form.submit();
}
for (const form of document.querySelectorAll("[data-confirm]")) {
  form.onsubmit = () => confirm(form.dataset.confirm);
}

// After Back, a browser brings back what was typed. A form must show what its page was made with.
addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll('form[autocomplete="off"]')) form.reset();
});

"""One answer as a page shows it, in the web app and in `pcle query --html`."""

"""The web app: search, browsing, the rating tool and the live page."""

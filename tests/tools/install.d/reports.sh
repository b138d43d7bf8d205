# shellcheck shell=bash
# A real browser for the HTML page, and a real terminal for the progress line.
debian chromium fonts-dejavu-core tmux

name: macOS

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/rust
      - run: cargo clippy --locked --package tracker --all-targets -- -D warnings
      - name: Test as a user
        run: cargo test --locked --package tracker
      - name: Test as root
        run: cargo test --locked --package tracker --test portable --config "target.'cfg(all())'.runner = 'sudo'"
      - name: Start the daemon under launchd
        run: |
          plutil -lint tracker/packaging/tracker.plist
          sudo install -d /usr/local/bin
          sudo install target/debug/tracker /usr/local/bin/
          sudo install -m 644 tracker/packaging/tracker.plist /Library/LaunchDaemons/
          sudo launchctl bootstrap system /Library/LaunchDaemons/tracker.plist
          for _ in $(seq 60); do
            tracker status --socket /var/run/tracker/tracker.sock && exit
            sleep 1
          done
          cat /var/log/tracker.log
          exit 1

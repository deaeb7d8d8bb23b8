name: Bring the site up
on: workflow_dispatch
jobs:
  bring-up:
    runs-on: self-hosted # with muster installed, and a way to the NATS server
    concurrency: site
    env:
      NATS_URL: ${{ secrets.MUSTER_NATS_URL }}
    steps:
      - uses: actions/checkout@v4
      # Running the job again joins the same run, or gives its verdict.
      - run: muster run site.yaml --id "github-$GITHUB_RUN_ID" --markdown "$GITHUB_STEP_SUMMARY" --allow-degraded
      - if: cancelled()
        run: muster cancel "github-$GITHUB_RUN_ID"

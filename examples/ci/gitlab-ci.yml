# Needs nothing but the nats CLI and sh. Set NATS_URL as a masked variable of the project.
bring-up:
  image: natsio/nats-box
  timeout: 4h
  resource_group: site
  script:
    - sh run-with-nats.sh "pipeline-$CI_PIPELINE_ID" site.yaml
  allow_failure:
    exit_codes: 3 # losses within the limits

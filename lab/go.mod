module github.com/muster-fleet/muster/lab

go 1.26.0

// Package maas is a client for the part of MAAS's API 2.0 that muster uses, and the table of machine statuses.
package maas

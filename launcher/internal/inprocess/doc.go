// Package inprocess runs a real launcher and real agents in one process, with real
// ranks in sh. It needs no root, cluster or MPI. It has only tests.
package inprocess

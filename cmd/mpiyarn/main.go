// Mpiyarn launches MPI programs on Hadoop YARN, Slurm, SSH hosts or this machine.
package main

import (
	"os"

	"github.com/mpiyarn/mpiyarn/cmd/internal/command"
)

func main() { os.Exit(command.Main(os.Args)) }

#!/bin/sh
#MPIYARN -n 8 --time 10m
#MPIYARN --name pi -o %x-%j.out

mpiyarn run ./pi        # on all 8 slots
mpiyarn run -n 4 ./pi & # and then two steps side by side
mpiyarn run -n 4 ./pi &
wait

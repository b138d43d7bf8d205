a.o: a.c
	gcc -ffreestanding -Iinclude -c a.c

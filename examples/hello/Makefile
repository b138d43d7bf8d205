OBJECTS = main.o greeting.o answer.o

hello: $(OBJECTS)
	$(CXX) $(OBJECTS) -o $@

$(OBJECTS): hello.h

clean:
	rm -f hello $(OBJECTS)

.PHONY: clean

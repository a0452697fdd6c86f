/* A plug-in whose constructor calls back into the program that loads it. */
void called_by_constructor(void);

__attribute__((constructor)) static void construct(void)
{
	called_by_constructor();
}

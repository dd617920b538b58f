#include <libxml/parser.h>
#include <libxml/xpath.h>

#include "work.h"

xmlDoc *kept;

void work(bool leaks) {
  static const char text[] = "<a><b x='1'>one</b><b x='2'>two<c/></b></a>";
  kept = xmlReadMemory(text, sizeof text - 1, 0, 0, 0);
  for (int round = 0; round < 200; round++) {
    xmlDoc *document = xmlReadMemory(text, sizeof text - 1, 0, 0, 0);
    xmlXPathContext *context = xmlXPathNewContext(document);
    xmlXPathFreeObject(xmlXPathEval(BAD_CAST "//b[@x > 1]", context));
    xmlXPathFreeContext(context);
    if (!leaks || round % 50) xmlFreeDoc(document);
  }
}
